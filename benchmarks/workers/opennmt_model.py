"""OpenNMT-tf's Transformer in one of our shapes, with our dropout and shared embeddings."""

import opennmt


def transformer(shape):
    return opennmt.models.Transformer(
        opennmt.inputters.WordEmbedder(shape["hidden_dim"]),
        opennmt.inputters.WordEmbedder(shape["hidden_dim"]),
        num_layers=shape["num_layers"],
        num_units=shape["hidden_dim"],
        num_heads=shape["num_heads"],
        ffn_inner_dim=shape["intermediate_dim"],
        dropout=0.1,
        attention_dropout=0,
        ffn_dropout=0,
        share_embeddings=opennmt.models.EmbeddingsSharingLevel.ALL,
    )
