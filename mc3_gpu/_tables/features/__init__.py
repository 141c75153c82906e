"""The input of the learners: feature matrices, the training set, folds and views."""
