"""The pages of many runs, as a folder that is kept up to date."""
