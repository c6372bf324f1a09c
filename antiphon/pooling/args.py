"""Settings of the pooling models."""

from dataclasses import dataclass

from antiphon.flags import option

# The kinds of model, as the engine and the catalog name them.
EMBEDDING, RERANK, CLASSIFY = KINDS = ("embedding", "rerank", "classify")


@dataclass(frozen=True, kw_only=True)
class PoolingArgs:
    embedding_model: str = option("none", "an embedding model's hub id, a folder, or none")
    rerank_model: str = option("none", "a cross-encoder's hub id, a folder, or none")
    classify_model: str = option("none", "a text classifier's hub id, a folder, or none")

    @property
    def models(self) -> dict[str, str]:
        """Those to load, by kind."""
        names = (self.embedding_model, self.rerank_model, self.classify_model)
        return {kind: str(name) for kind, name in zip(KINDS, names, strict=True) if name != "none"}
