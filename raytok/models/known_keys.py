"""The keys of sentence_bert_config.json's `*_kwargs` objects that raytok knows.

sentence-transformers hands these objects to transformers, where any key may change a score. So a
key is applied, or harmless, or a reason to refuse the model. A rule below is ANY, or the values
that are accepted.
"""

from collections.abc import Iterator
from typing import Any

ANY = None
Rules = dict[str, tuple[Any, ...] | None]


def _any(names: str) -> Rules:
    return dict.fromkeys(names.split(), ANY)


# The reference replaces these with its own arguments.
HUB = _any("subfolder token cache_dir revision local_files_only trust_remote_code")
# Precision, placement and the choice of a kernel are raytok's own options.
MODEL = (
    HUB
    | _any("dtype torch_dtype attn_implementation device_map low_cpu_mem_usage use_safetensors")
    | _any("use_cache weights_only")
)
# These go into config.json's place, where transformers applies them.
CONFIG = (
    HUB
    | _any("num_labels id2label label2id problem_type pad_token_id classifier_pooling")
    | _any("hidden_act hidden_activation classifier_activation layer_norm_eps norm_eps")
    | _any("rms_norm_eps num_hidden_layers max_position_embeddings local_attention")
    | _any("hidden_dropout_prob attention_probs_dropout_prob classifier_dropout")
    | _any("attention_dropout use_cache dtype torch_dtype attn_implementation reference_compile")
)
# These go into tokenizer_config.json's place.
PROCESSOR = (
    HUB
    | _any("model_max_length model_input_names truncation_side padding_side chat_template")
    | _any("do_lower_case strip_accents tokenize_chinese_chars add_prefix_space split_by_punct")
    | _any("split_special_tokens extra_special_tokens additional_special_tokens")
    | _any("bos_token eos_token unk_token sep_token pad_token cls_token mask_token")
    | _any("use_fast clean_up_tokenization_spaces trim_offsets")
)
# The arguments of each call to the tokenizer.
CALL: Rules = _any("max_length padding padding_side pad_to_multiple_of verbose") | {
    "truncation": (True, False, "longest_first", "only_first", "only_second", "do_not_truncate"),
    "add_special_tokens": (True, False),
    "split_special_tokens": (True, False),
    "return_token_type_ids": (True, False, None),
    "return_attention_mask": (True, None),
    "return_tensors": ("pt",),
    "logits_to_keep": ANY,
    "stride": (0,),
}
# Any other key there is a variable of the chat template.
CHAT_CALL: Rules = {
    "continue_final_message": (False,),
    "return_assistant_tokens_mask": (False,),
    "sanitize_control_tokens": (False, None),
    "truncation": CALL["truncation"],
}
PROCESSING = _any("common text chat_template audio image video")


def unknown_keys(where: str, saved: dict[str, Any], rules: Rules) -> Iterator[str]:
    """Say what is wrong with each key of `saved` that the rules do not accept."""
    for key, value in saved.items():
        if key not in rules:
            yield f"it has the setting {where}.{key}, which raytok does not know"
        elif (accepted := rules[key]) is not None and value not in accepted:
            yield f"its setting {where}.{key} is {value!r:.60}, which raytok cannot apply"
