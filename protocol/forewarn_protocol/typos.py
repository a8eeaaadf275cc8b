"""A hint for both TOML files that people edit, where the parser's own message hides the cause."""

import unicodedata


def pasted_character_hint(error: Exception) -> str:
    """Names a curly quote or an invisible space at an error, as wikis and chat tools leave them."""
    text, position = getattr(error, "doc", ""), getattr(error, "pos", 0)
    character = text[position : position + 1]
    if character.isascii():
        return ""
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return f"; the character there is a {name}, so retype it as plain ASCII"
