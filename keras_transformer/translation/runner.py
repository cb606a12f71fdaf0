"""The steps from a request to its answers, which `Translator` and the server share."""

from typing import Any

from keras_transformer.compat.exports import plan_for_older
from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import UNSIZED_OUTPUT_IDS, call
from keras_transformer.exporting.task import example_inputs
from keras_transformer.translation.batches import BATCH_SIZE, Row, cost, run_batch, run_batches
from keras_transformer.translation.plans import Plan, lay_out, plan_translation


class Runner:
    """Runs rows through a graph's signatures. It knows what each kind of model needs for that.

    Attributes:
        is_older: Whether the graph is of release 0.1.0, which splits nothing and pins nothing.
        prose: Whether its texts are split into sentences.
    """

    def __init__(self, graph: Any, prose: bool | None = None) -> None:
        self._graph = graph
        self.is_older = graph.prose is None
        self.prose: bool = prose is not False if self.is_older else graph.prose
        if prose is not None and bool(prose) != self.prose:
            raise InputError(
                f"This model was {'' if self.prose else 'not '}exported for prose, and that is "
                f"part of its graph. Export it again with --{'' if prose else 'no-'}prose."
            )

    def run(self, signature: str, rows: list[Row], batch_size: int = BATCH_SIZE) -> list[Row]:
        plan = self.plan(signature, rows)
        return plan.assemble(run_batches(self._graph.signatures, signature, plan.rows, batch_size))

    # The server takes these steps itself, and merges requests between them.

    def plan(self, signature: str, rows: list[Row]) -> Plan:
        """The rows to run for a request, which are mostly its sentences."""
        if self._graph.kind == "tagger":
            return Plan(rows, lambda results: list(map(_without_padding, results)))
        if not self.prose or not rows:
            return Plan(rows)
        if self.is_older:
            return plan_for_older(signature, rows)
        return plan_translation(rows) if "text" in rows[0] else Plan(rows)

    def cost(self, signature: str, row: Row) -> int:
        if self._graph.kind == "language model":  # its output's length is not its input's
            return cost(
                "generate", row | {"max_length": row.get("max_length") or UNSIZED_OUTPUT_IDS}
            )
        return cost(signature if self._graph.kind == "translator" else "", row)

    def batch_key(self, rows: list[Row]) -> tuple[Any, ...]:
        """The options that slow a whole batch, and so must be equal for requests to share one."""
        return tuple(max(row.get(x, 0) for row in rows) for x in ("beam_size", "n", "shortlist"))

    def warm_up(self) -> None:
        """Run all that a request may need, so that none waits for tracing."""
        for signature in self._graph.signatures:
            try:
                call(self._graph.signatures, signature, example_inputs(signature))
            except InputError:
                if signature != "align":  # which a model without attention refuses
                    raise
        if self.prose:
            list(lay_out([""]))

    def run_batch(self, signature: str, rows: list[Row]) -> list[Row]:
        return run_batch(self._graph.signatures, signature, rows)


def _without_padding(spans: Row) -> Row:
    """Else a text's answer would be as wide as that of another in its batch."""
    return {name: x if name == "count" else x[: spans["count"]] for name, x in spans.items()}
