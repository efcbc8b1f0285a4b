"""Small ModernBERT and decoder rerankers with random weights, saved by sentence-transformers."""

import gzip
import shutil

import torch
import transformers
from reference import DATA
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling
from tiny_models import edit_json

from raytok.models.files import find_model

MODERNBERT, SMOLLM = "answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
ROLES = "".join(
    f'{{% set {role} = messages | selectattr("role", "eq", "{role}") | map(attribute="content") '
    f'| first | default("Say whether it helps") %}}'
    for role in ("system", "query", "document")
)
TEMPLATES = {
    # A space joins each text's first word, and a control token ends the document.
    "tagged": ROLES + "<|im_start|>system\nAnswer yes or no.<|im_end|>\n<|im_start|>user\n"
    "<Task>: {{ system }}\n<Query>: {{ query }}\n<Document>: {{ document }}<|im_end|>\n"
    "<|im_start|>assistant\n\n",
    # Plain text follows the document.
    "prose": ROLES + "<|im_start|>user\nquery: {{ query }}\ndocument: {{ document }}\n"
    "{{ system }}. Relevant (0 or 1):<|im_end|>\n"
    "{% if add_generation_prompt %}<|im_start|>{% endif %}",
    "turns": "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + eos_token }}\n"
    "{% endfor %}",
    "structured": "{% for m in messages %}{{ m.role }} says: {{ m.content[0].text }} End."
    "{% endfor %}",
}
SLOW_TEMPLATES = {
    "trims": ROLES + "<|im_start|>Q: {{ query | trim }} D: {{ document | trim }}<|im_end|>",
    "slices": ROLES + "<|im_start|>Q: {{ query }} D: {{ document[:50000] }}<|im_end|>",
    "inspects": ROLES + "Q: {{ query }}{% if 'kettle' in query %}!{% endif %} D: {{ document }} A:",
    "document first": ROLES + "<|im_start|>{{ document }} answers {{ query }}?<|im_end|>",
    "no seam": ROLES + "<|im_start|>{{ query }}{{ document }}<|im_end|>",
}
SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 48, "initializer_range": 0.2, "num_labels": 1}


def save_network(folder, kind, model_type, **config):
    """No norm has the gain 1 or the shift 0, which would hide a mistake in folding them."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | config)
    network = getattr(transformers, kind).from_config(config)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    network.save_pretrained(folder)
    return folder


def copy_tokenizer(name, folder):
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(find_model(name).tokenizer_path.with_name(file), folder / file)


def save_modernbert(folder, kind="AutoModelForSequenceClassification", **config):
    save_network(folder, kind, "modernbert", **{"local_attention": 16} | config)
    copy_tokenizer(MODERNBERT, folder)
    edit_json(folder / "tokenizer_config.json", model_max_length=300)
    return folder


def save_with_modules(folder, base, width=32, normalize=False, residual=False, **pooling):
    torch.manual_seed(0)
    pool = Pooling(width, **pooling)
    modules = [
        Transformer(str(base)),
        pool,
        Dense(pool.pooling_output_dimension, 24, False, torch.nn.GELU(), use_residual=residual),
        LayerNorm(24),
        *[Normalize()] * normalize,
        Dense(24, 1, activation_function=None, module_output_name="scores"),
    ]
    CrossEncoder(modules=modules).save(str(folder), create_model_card=False)
    return folder


def save_decoder(folder, model_type="llama", kind="AutoModelForCausalLM", **config):
    """Qwen's take Qwen's vocabulary, from the test data; the others SmolLM2's."""
    is_qwen = model_type.startswith("qwen")
    config |= {"vocab_size": 151_680 if is_qwen else 49_152, "num_key_value_heads": 2}
    save_network(folder, kind, model_type, tie_word_embeddings=True, **config)
    if is_qwen:
        packed = (DATA / "tokenizers" / "qwen.json.gz").read_bytes()
        (folder / "tokenizer.json").write_bytes(gzip.decompress(packed))
    else:
        copy_tokenizer(SMOLLM, folder)
    edit_json(
        folder / "tokenizer_config.json",
        model_max_length=200,
        chat_template=TEMPLATES["tagged"],
        eos_token="<|im_end|>",
    )
    return folder


def save_with_logit_score(folder, base, answers, **options):
    modules = [Transformer(str(base), transformer_task="text-generation"), LogitScore(*answers)]
    CrossEncoder(modules=modules, **options).save(str(folder), create_model_card=False)
    return folder
