"""Text to ids.

tokenizer             the public class; columns is its input, batch its output
engines               the kernel, or the `tokenizers` library for what the kernel lacks
compiler/             tokenizer.json to an image: the tables that the kernel runs on
image, image_cache    an image in memory (on huge pages; see pages), and on disk
template              where a row's special tokens go
fitting               fits pairs to a model: its length limit, the caps, windows
pairs                 tokenized pairs on their way to a model
"""
