"""Any episode for any causal language model, through the model's own tokenizer."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from os.path import commonprefix
from typing import Any

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.encoding import wording
from hf_taskdesc.encoding.base import MARK, Encoded, Encoding, Prompt
from hf_taskdesc.encoding.wording import Layout, Piece, Role
from hf_taskdesc.settings import PromptSettings


class TextEncoding(Encoding):
    def __init__(self, tokenizer: Any, settings: PromptSettings, max_length: int) -> None:
        super().__init__(tokenizer, settings, max_length)
        if not tokenizer.is_fast:
            raise TaskDescError("This model has no fast tokenizer, which is needed to find the answers' tokens.")
        form = settings.prompt_format
        if form == "auto":
            form = tokenizer.init_kwargs.get(MARK) or ("chat" if tokenizer.chat_template else "plain")
        tokenizer.init_kwargs[MARK] = form
        self._special = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        if form == "chat":
            self.layout, self._start = _chat_layout(tokenizer), []
        else:
            self.layout = wording.PLAIN if form == "plain" else wording.vicuna(tokenizer.eos_token)
            self._start = [id for id in tokenizer("a").input_ids[:1] if id == tokenizer.bos_token_id]
        self._ends = {tokenizer.eos_token_id, tokenizer.get_added_vocab().get(self.layout.end.strip())}

    def is_complete(self, token_ids: Sequence[int], one_line: bool) -> bool:
        text = self.decode(token_ids)
        moved_on = any(stop in text for stop in wording.NEXT_TURN) or (one_line and "\n" in text.lstrip())
        return moved_on or token_ids[-1] in self._ends

    def _encode(self, episode: Episode, task_label: bool) -> Encoded:
        return self._with_answer(episode, episode["answers"][0], task_label)

    def _prompt(self, episode: Episode, candidates: bool) -> Prompt:
        alone = self._with_answer(episode, None).input_ids
        if not candidates:
            return Prompt(alone, wording.reply_length(episode, self.settings))
        # Tokenised apart, an answer could gain a space token, or fail to merge with the end of the prompt.
        whole = [self._with_answer(episode, choice).input_ids for choice in episode["choices"]]
        shared = len(commonprefix([alone, *whole]))
        return Prompt(alone[:shared], max(map(len, whole)) - shared, [ids[shared:] for ids in whole])

    def _with_answer(self, episode: Episode, answer: str | None, task_label: bool = False) -> Encoded:
        conversation = wording.turns(episode, self.settings.reply, answer, task_label)
        return self._tokenise(wording.pieces(episode, conversation, self.layout))

    def _tokenise(self, pieces: list[Piece]) -> Encoded:
        """As one text. A token has the role of the piece in which it ends."""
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


def _chat_layout(tokenizer: Any) -> Layout:
    """Read off the chat template once, with placeholders for the messages."""
    if not tokenizer.chat_template:
        raise TaskDescError("This model's tokenizer has no chat template. Use prompt_format: plain, or vicuna.")
    said = [{"role": role, "content": "@TEXT@"} for role in ("user", "assistant", "user")]
    markup = tokenizer.apply_chat_template(said, tokenize=False, add_generation_prompt=True).split("@TEXT@")
    if len(markup) != 4:
        raise TaskDescError("This model's chat template does not show each message once. Use prompt_format: plain.")
    opening, ask, after, last_ask = markup
    lead = ask[len(ask.rstrip(" ")) :]
    # A reply ends with the first special token after it or, where there is none, with its line.
    closing = re.search("|".join(map(re.escape, [*tokenizer.get_added_vocab(), "\n"])), after)
    cut = closing.end() if closing else len(after)
    return Layout(opening, ask.rstrip(" "), lead, after[:cut], after[cut:], last_ask.rstrip(" "))
