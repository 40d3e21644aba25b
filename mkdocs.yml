site_name: tfpipe
# So that site/index.html also works when it is opened as a file.
use_directory_urls: false
theme:
  name: readthedocs
  # It would be fetched from a CDN. Pygments colours the code instead.
  highlightjs: false
  navigation_depth: 3
extra_css: [style.css]
exclude_docs: /tools/
hooks: [docs/tools/home_page.py]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Training:
      - guides/keras.md
      - guides/pytorch-jax.md
      - guides/sampling.md
      - guides/resume.md
      - guides/devices.md
  - Your data:
      - guides/events.md
      - guides/tfds.md
      - guides/augmentation.md
      - guides/own-recordings.md
      - guides/long-recordings.md
      - guides/detection.md
      - guides/targets.md
      - guides/motion.md
      - guides/motion-augmentation.md
      - guides/text-to-motion.md
      - guides/motion-sensors.md
      - guides/motion-predictions.md
      - guides/poses.md
      - guides/pose-annotations.md
      - guides/pose-predictions.md
      - guides/pose-scores.md
      - guides/pose-lifting.md
      - guides/sequences.md
      - guides/service.md
      - guides/migrating.md
  - Reference:
      - schedule.md
      - datasets.md
      - long-datasets.md
      - formats.md
      - general-formats.md
      - commands.md
      - preparing.md
      - faults.md
      - limits.md
      - performance.md
  - API:
      - api/tfpipe.md
      - api/events.md
      - api/motion.md
      - api/pose.md
      - api/sequences.md
      - api/flags.md
      - api/builders.md
  - Project:
      - upgrading.md
      - architecture.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/public_api.py]
            # Docstrings leave out obvious arguments, and describe related ones together.
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            heading_level: 3
            line_length: 88
            # Option classes have methods for the loaders' use. A page lists those that are for users.
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
