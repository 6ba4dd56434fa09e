- id: streambench-lint
  name: streambench lint
  description: Find CUDA work that escapes its stream in plugin and kernel sources.
  entry: streambench lint
  language: python
  files: \.(cu|cuh|cc|cpp|cxx|h|hh|hpp|inl)$
  require_serial: true # One process must see all the files, to follow enqueue from one into another.
