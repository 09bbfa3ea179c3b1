def embed() -> None:
    raise NotImplementedError
