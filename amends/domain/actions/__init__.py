"""An action, how its reports merge into it, and how actions relate to each other."""
