"""Text: pairs of sentences, the BERT denoiser, decoding, and BLEU and its relatives."""
