"""The recurrent translators that led to the Transformer."""

from typing import Any, ClassVar

from keras import ops

from keras_transformer.layers import BahdanauAttention, LuongAttention
from keras_transformer.layers.gru import GRU, scan
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.kernels.linear import Linear
from keras_transformer.layers.normalization import TokenNorm
from keras_transformer.layers.recording import is_recording
from keras_transformer.models.protocol import Nest
from keras_transformer.models.token_model import AttentionWeights
from keras_transformer.models.translation import TranslationModel
from keras_transformer.support.common import Tensor, check_choice, check_positive, register


@register
class RecurrentSeq2Seq(TranslationModel):
    """A bidirectional GRU encoder and a GRU decoder, with or without attention between them.

    Every variant updates its state `s` from the last token and one more vector, `feed`, and
    predicts from `tanh(W [s; context])`. They differ in where `feed` and `context` come from:

    - `attention=None` (Cho et al. 2014): both are one fixed summary of the sentence.
    - `"bahdanau"`: both are what the *previous* state finds in the encoder's states.
    - `"dot"`, `"general"`, `"concat"` (Luong): `context` is what the *new* state finds, and
      `feed` is the last step's `tanh(W [s; context])`, which Luong et al. call input feeding.

    Args:
        vocabulary_size: The number of ids. Source, target and output share one matrix.
        attention: See above.
        hidden_dim: The width of the decoder's state. Each encoder direction has half of it.
        embedding_dim: The width of the embeddings.
        dropout: The share of embeddings, encoder states and outputs to drop while training.
        target_vocabulary_size: Gives the target a vocabulary and matrix of its own.
        pad_id, start_id, end_id: The special ids.
        count_padding: Let the pads that lead a target move the decoder's state.

    >>> model = RecurrentSeq2Seq.from_preset("rnnsearch", vocabulary_size=50)
    >>> tuple(model((ops.array([[5, 6, 7, 3]]), ops.array([[2, 8]]))).shape)
    (1, 2, 50)
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "seq2seq": {"attention": None},
        "rnnsearch": {"attention": "bahdanau"},
        "luong": {"attention": "general"},
    }
    takes_packed_batches = False

    def __init__(
        self,
        vocabulary_size: int,
        *,
        attention: str | None = "bahdanau",
        hidden_dim: int = 256,
        embedding_dim: int = 128,
        dropout: float = 0.2,
        target_vocabulary_size: int | None = None,
        pad_id: int = 0,
        start_id: int = 2,
        end_id: int = 3,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        ids = {"pad_id": pad_id, "start_id": start_id, "end_id": end_id}
        super().__init__(vocabulary_size, target_vocabulary_size, count_padding, **ids, **kwargs)
        check_choice("attention", attention, (None, "bahdanau", *LuongAttention.SCORE_MODES))
        check_positive(hidden_dim=hidden_dim)
        if hidden_dim % 2:
            raise ValueError(f"The encoder's 2 directions cannot share {hidden_dim} units evenly.")
        self.attention, self.dropout = attention, dropout
        self.hidden_dim, self.embedding_dim = hidden_dim, embedding_dim
        self.build()

    def _build_layers(self) -> None:
        width, narrow = self.hidden_dim, self.embedding_dim

        def built(layer: Any, *widths: int) -> Any:
            layer.build(*[(None, None, size) for size in widths])
            return layer

        def linear(name: str, inputs: int, units: int, **options: Any) -> Linear:
            return built(Linear(units, **options, **self.part(name)), inputs)

        def gru(name: str, units: int) -> GRU:
            layer = GRU(units, **self.part(name))
            layer.build((None, 3 * units))
            return layer

        self._build_embeddings(narrow)
        self.drop = built(Dropout(self.dropout, **self.part("dropout")), narrow)
        self.source_terms = linear("source_terms", narrow, 3 * width)  # for both directions
        self.forward_gru = gru("forward_gru", width // 2)
        self.backward_gru = gru("backward_gru", width // 2)
        self.bridge = linear("bridge", width, width, activation="tanh")
        self.target_terms = linear("target_terms", narrow, 3 * width)
        self.feed_terms = linear("feed_terms", width, 3 * width, use_bias=False)
        self.decoder_gru = gru("decoder_gru", width)
        self.attention_layer, part = None, self.part("attention")
        if self.attention == "bahdanau":
            self.attention_layer = built(BahdanauAttention(narrow, **part), width, width)
        elif self.attention:
            self.attention_layer = built(LuongAttention(self.attention, **part), width, width)
        self.combine = linear("combine", 2 * width, width, activation="tanh")
        self.readout = linear("readout", width, narrow)
        self.output_norm = built(TokenNorm(epsilon=1e-5, **self.part("output_norm")), narrow)

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        source_ids, target_ids = self.source_and_target(inputs)
        memory = self.encode(source_ids)
        terms = self.target_terms(self.drop(self.decoder_embedding()(target_ids)))
        begun = ops.cumsum(ops.cast(self.target_mask(inputs), "int32"), axis=1) > 0
        with_queries = (scores or is_recording()) and self.attention_layer is not None

        def step(inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            output, new, query = self._step(inputs[:, :-1], memory, state)
            state = [_moved(*pair, inputs[:, -1:]) for pair in zip(state, new, strict=True)]
            return (ops.concatenate([output, query], -1) if with_queries else output), state

        width = self._step_dim + (self.hidden_dim if with_queries else 0)
        outputs = scan(step, _flagged(terms, begun), self.initial_state(memory, 1), width)
        x = self._read_out(outputs[..., : self._step_dim])
        if not with_queries:
            return x, {}
        _, weights = self._attend(outputs[..., self._step_dim :], memory)
        return x, {"cross": [weights[:, None]]}

    def encode(self, source_ids: Tensor) -> Nest:
        mask = ops.not_equal(source_ids, self.pad_id)
        terms = self.source_terms(self.drop(self.embedding(source_ids)))
        forward_terms, backward_terms = ops.split(terms, 2, axis=-1)
        forward = _read(self.forward_gru, forward_terms, mask)
        backward = ops.flip(
            _read(self.backward_gru, *(ops.flip(x, 1) for x in (backward_terms, mask))), 1
        )
        memory = {"summary": ops.concatenate([forward[:, -1], backward[:, 0]], -1)}
        if self.attention_layer is not None:
            states = self.drop(ops.concatenate([forward, backward], -1))  # h_j, (B, S, D)
            keys = self.attention_layer.compute_keys(states)  # U h_j, once a sentence
            memory |= {"mask": mask, "states": states, "keys": keys}
        return memory

    def initial_state(self, memory: Nest, beam_size: Tensor) -> Nest:
        state = _for_each_beam(self.bridge(memory["summary"]), beam_size)
        return [state, ops.zeros_like(state)] if self._is_luong else [state]

    def fixed_state(self, memory: Nest, length: Tensor) -> Nest:
        return self.initial_state(memory, 1)

    def _advance(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest
    ) -> tuple[Tensor, Nest]:
        embedded = self.decoder_embedding().lookup(token_ids)
        output, state, _ = self._step(self.target_terms(embedded), memory, state)
        return self._read_out(output), state

    def _step(
        self, terms: Tensor, memory: Nest, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """One decoder step: its output, its next state, and the query that attention got."""
        if self._is_luong:
            previous, feed = state
            new = self.decoder_gru(terms + self.feed_terms(feed), previous)
            output = self.combine(ops.concatenate([new, self._context(new, memory)], -1))
            return output, [new, output], new
        (previous,) = state
        context = self._context(previous, memory)
        new = self.decoder_gru(terms + self.feed_terms(context), previous)
        return ops.concatenate([new, context], -1), [new], previous

    def _read_out(self, output: Tensor) -> Tensor:
        if not self._is_luong:  # no later step needs this, so it stays out of the loop
            output = self.combine(output)
        return self.output_norm(self.readout(self.drop(output)))

    def _context(self, query: Tensor, memory: Nest) -> Tensor:
        """What each of `(B * K, D)` states takes from its sentence."""
        queries = ops.reshape(query, (ops.shape(memory["summary"])[0], -1, self.hidden_dim))
        if self.attention_layer is None:  # XLA cannot differentiate `broadcast_to` in a loop
            context = ops.zeros_like(queries) + memory["summary"][:, None]
        else:
            context, _ = self._attend(queries, memory)
        return ops.reshape(context, ops.shape(query))

    def _attend(self, queries: Tensor, memory: Nest) -> tuple[Tensor, Tensor]:
        assert self.attention_layer is not None
        if self.attention in ("dot", "general"):  # unscaled, these scores saturate the softmax
            queries = queries * self.hidden_dim**-0.5
        return self.attention_layer(
            queries, memory["states"], value_mask=memory["mask"], keys=memory["keys"]
        )

    @property
    def _is_luong(self) -> bool:
        return self.attention in LuongAttention.SCORE_MODES

    @property
    def _step_dim(self) -> int:
        return self.hidden_dim * (1 if self._is_luong else 2)


def _read(gru: GRU, terms: Tensor, real: Tensor) -> Tensor:
    """The GRU's state after each token. Padding leaves the state as it was."""

    def step(inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        new = _moved(state[0], gru(inputs[:, :-1], state[0]), inputs[:, -1:])
        return new, [new]

    start = ops.zeros((ops.shape(terms)[0], gru.units), terms.dtype)
    return scan(step, _flagged(terms, real), [start], gru.units)


def _flagged(terms: Tensor, flags: Tensor) -> Tensor:
    """`terms` with one more channel, which tells a step whether to move its state."""
    return ops.concatenate([terms, ops.cast(flags, terms.dtype)[..., None]], -1)


def _moved(old: Tensor, new: Tensor, flag: Tensor) -> Tensor:
    return old + flag * (new - old)


def _for_each_beam(x: Tensor, beam_size: Tensor) -> Tensor:
    """`(B, D)` to `(B * K, D)`."""
    rows, width = ops.shape(x)
    return ops.reshape(ops.broadcast_to(x[:, None], (rows, beam_size, width)), (-1, width))
