"""Finds the duplicates, label errors, outliers and unreadable files of a data set."""
