load_from:
  - python_module: skill_evals.defs.definitions
