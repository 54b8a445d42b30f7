"""The compensators that come with amends, for Stripe and Twilio."""
