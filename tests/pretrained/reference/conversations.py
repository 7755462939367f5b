"""Conversations of one to six turns, for comparing a chat with transformers."""


def conversations_of(lines, count):
    """Every second has a system turn, and every fourth has white space around its contents."""
    found, lines = [], iter(lines * count * 7)
    for number in range(count):
        turns = number % 6 + 1
        roles = ["system"] * (turns % 2 == 0) + (["user", "assistant"] * 3)[: turns - 1 + turns % 2]
        form = "\n {} \n" if number % 4 == 3 else "{}"
        found.append([{"role": role, "content": form.format(next(lines))} for role in roles])
    return found
