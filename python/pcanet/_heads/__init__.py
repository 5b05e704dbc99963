"""Classifiers of feature matrices: the SVM, ridge regression and nearest neighbors."""
