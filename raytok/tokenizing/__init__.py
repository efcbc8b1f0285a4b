"""Text to ids.

tokenizer             the public class; columns is its input, batch its output
engines               the kernel, or the `tokenizers` library for what the kernel lacks
compiler/             tokenizer.json to an image: the tables that the kernel runs on
image, image_cache    an image in memory (on huge pages; see pages), and on disk
template              where a row's special tokens go
truncation            cutting on the left
as_transformers       what calling a Tokenizer gives
chunks                long texts, cut to fit
fitting               fits texts to a model: its prompt (see glue), length limit, caps, windows
chat_pairs            pairs under a chat template; with chat_template, seams and markup
token_rows            rows of ids on their way to a model
"""
