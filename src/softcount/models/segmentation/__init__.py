"""Segmentation of images and volumes: a mixture whose neighbouring pixels tend to agree."""
