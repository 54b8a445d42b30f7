"""One module for each agent framework. Importing one loads that framework and no other."""
