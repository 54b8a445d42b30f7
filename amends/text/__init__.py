"""Values as text for people and spreadsheets. The command line and the console share it."""
