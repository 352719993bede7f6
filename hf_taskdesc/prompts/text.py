"""Encode any episode for any causal language model, through the model's own tokenizer."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from os.path import commonprefix

from transformers import GenerationConfig, PreTrainedTokenizerBase

from data_builders import wording
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.wording import Piece, Role
from hf_taskdesc.prompts.chat import chat_layout
from hf_taskdesc.prompts.encoding import Encoded, Encoding, Prompt, listed_ends
from hf_taskdesc.scoring import reasoning
from hf_taskdesc.scoring.replies import reply_length
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.predictor_parts import PromptSettings


class TextEncoding(Encoding):
    """An encoding as text in the plain format, a chat template's or Vicuna's. The tokenizer is marked with which."""

    name = "text"

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, max_length: int) -> None:
        super().__init__(tokenizer, settings, max_length)
        if not tokenizer.is_fast:
            raise TaskDescError("This model has no fast tokenizer, which is needed to find the answers' tokens.")
        form = settings.prompt_format
        if form == "auto":
            form = tokenizer.init_kwargs.get(MARK) or ("chat" if tokenizer.chat_template else "plain")
        self.is_trained_on = MARK in tokenizer.init_kwargs
        tokenizer.init_kwargs[MARK] = form
        self._special = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        if form == "chat":
            self.layout, self._start = chat_layout(tokenizer), []
        else:
            self.layout = wording.PLAIN if form == "plain" else wording.vicuna(tokenizer.eos_token)
            self._start = [id for id in tokenizer("a").input_ids[:1] if id == tokenizer.bos_token_id]
        self.turn_end = tokenizer.get_added_vocab().get(self.layout.end.strip())
        self.may_think = form == "chat" and reasoning.occurs_in(tokenizer.get_chat_template())

    def end_tokens(self, generation_config: GenerationConfig) -> set[int]:
        return {self.tokenizer.eos_token_id, *listed_ends(generation_config)} - {None}

    def stop_token(self, generation_config: GenerationConfig) -> int | None:
        ends = listed_ends(generation_config) or [self.tokenizer.eos_token_id]
        if self.turn_end in ends:
            return None
        return self.tokenizer.eos_token_id if self.tokenizer.eos_token_id in ends else ends[0]

    def decode(self, token_ids: Sequence[int]) -> str:
        kept = [id for id in token_ids if id not in self._special or reasoning.is_mark(self._special[id])]
        return self.tokenizer.decode(kept, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        return self._with_answer(episode, episode.answers[0], task_label)

    def question(self, episode: Episode, candidates: bool) -> Prompt:
        if candidates:
            alone = self._with_answer(episode, None).input_ids
            # Tokenised apart, an answer could gain a space token, or fail to merge with the end of the prompt.
            whole = [self._with_answer(episode, choice).input_ids for choice in episode.choices]
            shared = len(commonprefix([alone, *whole]))
            return Prompt(alone[:shared], max(map(len, whole)) - shared, [ids[shared:] for ids in whole])

        # Training teaches a model to answer with no reasoning. Any other model replies as its template has it.
        layout = self.layout
        if layout.free_ask and not self.is_trained_on:
            layout = replace(layout, last_ask=layout.free_ask)
        input_ids = self._tokenise(wording.pieces(episode, wording.turns(episode), layout)).input_ids
        answer = []
        if layout is self.layout and not episode.worked:
            answered = self.sequence(episode, False).input_ids
            if answered[: len(input_ids)] == input_ids and len(answered) <= self.max_length:
                answer = answered[len(input_ids) :]
        opened = reasoning.left_open(layout.last_ask)
        return Prompt(input_ids, reply_length(episode, self.settings), reply_start=opened, answer=answer)

    def _with_answer(self, episode: Episode, answer: str | None, task_label: bool = False) -> Encoded:
        return self._tokenise(wording.pieces(episode, wording.turns(episode, answer, task_label), self.layout))

    def _tokenise(self, pieces: list[Piece]) -> Encoded:
        """Tokenise the pieces as one text. A token has the role of the piece in which it ends."""
        text, ends = "".join(piece.text for piece in pieces), list(accumulate(len(piece.text) for piece in pieces))
        tokens = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        input_ids, roles = [*self._start], [Role.OPENING] * len(self._start)
        for id, (start, stop) in zip(tokens.input_ids, tokens.offset_mapping, strict=True):
            piece, ids = pieces[bisect_left(ends, stop)], [id]
            if id in self._special and not piece.is_markup and self._special[id] in piece.text:
                # "</s>" in someone's description is just characters.
                ids = self.tokenizer(text[start:stop], add_special_tokens=False, split_special_tokens=True).input_ids
            input_ids += ids
            roles += [piece.role] * len(ids)
        return Encoded(input_ids, list(roles))
