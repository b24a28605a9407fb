model: {width: 128, layers: 4, heads: 4, feedforward: 384, embedding: 32, dropout: 0, vocabulary: 8192}
