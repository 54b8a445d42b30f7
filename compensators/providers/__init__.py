"""The built-in compensators, for Stripe and Twilio."""
