"""A Qwen3-VL with random weights, and its processor, both built from config for gpu.py."""

from pathlib import Path

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer, Tokenizer

TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% for p in m.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if p.type == 'image' else p.text }}{% endfor %}"
    "{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
MEDIA = {
    "image": "image_pad",
    "video": "video_pad",
    "vision_start": "vision_start",
    "vision_end": "vision_end",
}


def random_config(tiny: bool) -> dict:
    """The sizes of Qwen3-VL-2B, or very small ones."""
    layers, width, head = (2, 32, 16) if tiny else (28, 2048, 128)
    depth, tower_width = (2, 32) if tiny else (24, 1024)
    text = {
        "vocab_size": 1024 if tiny else 151_936,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": layers,
        "head_dim": head,
        "num_attention_heads": width // head,
        "num_key_value_heads": width // head // 2,
        "rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2] if tiny else [24, 20, 20]},
    }
    vision = {
        "depth": depth,
        "hidden_size": tower_width,
        "intermediate_size": 4 * tower_width,
        "num_heads": 2 if tiny else 16,
        "out_hidden_size": width,
        "deepstack_visual_indexes": [0] if tiny else [5, 11, 17],
    }
    return {"text_config": text, "vision_config": vision, "tie_word_embeddings": True}


def build_processor(rows: list[dict], tiny: bool):
    # Learned from the rows, so that a word is about one token, as with a published vocabulary.
    pairs = ByteLevelBPETokenizer()
    special = [f"<|{name}|>" for name in ("endoftext", "im_start", "im_end", *MEDIA.values())]
    texts = (f"user assistant {row['input']} {row['output']}" for row in rows)
    pairs.train_from_iterator(texts, vocab_size=1024, special_tokens=special, show_progress=False)
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(pairs.to_str()), pad_token="<|endoftext|>", eos_token="<|im_end|>"
    )
    size = {"shortest_edge": 64 * 64, "longest_edge": 128 * 128 if tiny else 1024 * 1024}
    images = hf.Qwen2VLImageProcessor(patch_size=16, size=size)
    return hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=TEMPLATE)


def save_random_qwen(folder: Path, rows: list[dict], device: torch.device, tiny: bool) -> str:
    processor = build_processor(rows, tiny)
    token_id = processor.tokenizer.convert_tokens_to_ids
    ids = {f"{name}_token_id": token_id(f"<|{token}|>") for name, token in MEDIA.items()}
    torch.manual_seed(0)
    with device:  # A CPU takes a minute to draw 2B weights.
        model = hf.AutoModelForImageTextToText.from_config(
            hf.Qwen3VLConfig(**random_config(tiny), **ids), dtype=torch.bfloat16
        )
    print(f"A random Qwen3-VL of {model.num_parameters():,} parameters", flush=True)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
