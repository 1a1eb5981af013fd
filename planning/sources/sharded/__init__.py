"""Sources whose files hold the images together with their labels: Parquet, and WebDataset."""
