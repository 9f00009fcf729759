repos:
  - repo: local
    hooks:
      - id: check
        name: ruff, mypy and the import rules
        entry: make check
        language: system
        types: [python]
        pass_filenames: false
