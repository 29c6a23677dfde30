"""Operations without weights: tensors in, tensors out."""
