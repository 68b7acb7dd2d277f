# The linters of .ci/run, from the .venv that scripts/test.sh makes. To run them before each
# commit: .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(vllm_patchkit/|pyproject\.toml$)
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(vllm_patchkit/|pyproject\.toml$)
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: shellcheck --external-sources
        language: system
        files: (\.sh|^\.ci/run)$
