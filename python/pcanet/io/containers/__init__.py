"""Files that contain many images: zip and tar archives, WebDataset shards and Parquet files."""
