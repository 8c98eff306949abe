site_name: jaxops
site_description: JAX primitives with CUDA kernels, for when XLA alone is too slow
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [scripts/site_hooks.py]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            inherited_members: [__call__, sample, apply]
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - tutorial.md
  - install.md
  - Augmenting:
      - loading.md
      - pipelines.md
      - steps.md
      - recipes.md
      - supervised.md
      - targets.md
      - detection.md
      - collate.md
      - custom-steps.md
      - porting.md
      - albumentations.md
  - Single ops:
      - color.md
      - filters.md
      - warps.md
      - tensor.md
      - scalar.md
      - transformations.md
  - Compressed training:
      - compression.md
      - codecs.md
      - training-results.md
  - Speed:
      - performance.md
      - speed.md
      - speed-table.md
  - Reference:
      - reference/augment.md
      - reference/recipes.md
      - reference/data.md
      - reference/ops.md
      - reference/scalar.md
      - reference/compression.md
      - troubleshooting.md
      - changelog.md
  - Internals:
      - architecture.md
      - internals/pipelines.md
      - internals/kernels.md
      - internals/files-and-training.md
      - internals/tests.md
      - internals/extending.md
      - internals/benchmarks.md
