"""Learners on pretrained weights. Their libraries are imported only when one of them runs."""
