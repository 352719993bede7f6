"""Write episodes as a dataset with its card, upload it, and load it again."""
