"""Tasks are plain functions. What they print is logged, and what they return is kept."""


def hello(name: str = "world") -> str:
    print(f"greeting {name}")
    return f"Hello, {name}!"
