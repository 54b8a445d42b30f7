"""The ready-made compensators, for Stripe and Twilio."""
