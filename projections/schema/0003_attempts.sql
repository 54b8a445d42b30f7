ALTER TABLE reports ADD COLUMN IF NOT EXISTS amends_attempt Nullable(String);
