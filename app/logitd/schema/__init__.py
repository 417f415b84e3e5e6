"""The features of one model: their types, levels and imputation."""
