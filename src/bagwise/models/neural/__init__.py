"""Neural models: an encoder, pooling and a head, trained end to end."""
