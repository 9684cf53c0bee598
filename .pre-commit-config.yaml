# The tools come from the `lint` extra, so they have the versions that `.ci/run` uses.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: lint-imports
        name: import contracts
        entry: lint-imports
        language: system
        files: ^ptq/
        pass_filenames: false
