# The hooks run the project's own tools, so their versions are those of the lock file. Run `make setup` first.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: lint
        name: types, layers and generated files
        entry: make --silent lint openapi-check
        language: system
        files: ^(app/|helm/|openapi/|schema/|pyproject.toml)
        pass_filenames: false
