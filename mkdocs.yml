site_name: hive
site_description: Launch, book, use and profile shared GPUs, with only SSH on the nodes

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another site, so Pygments highlights the code.

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - packages/core/src
            - packages/cluster/src
            - packages/reserve/src
            - packages/gpu-ml/src
            - packages/profiler/src
          options:
            allow_inspection: false # The source is only parsed, so hive need not be installed.
            docstring_style: google
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - Getting started:
          - guide/install.md
          - guide/nodes.md
          - guide/runs.md
      - Clusters:
          - guide/clusters.md
          - guide/ec2.md
          - guide/fleet.md
      - Bookings and jobs:
          - guide/bookings.md
          - guide/jobs.md
          - guide/team-server.md
          - guide/web-app.md
          - guide/bookings-python.md
      - Machine learning:
          - guide/ml.md
          - guide/ml-estimators.md
          - guide/ml-data.md
          - guide/ml-workers.md
          - guide/ml-gpu.md
      - Profiling:
          - guide/profile-capture.md
          - guide/profile-report.md
          - guide/profile-export.md
  - Admin:
      - admin/server.md
      - admin/rules.md
      - admin/watcher.md
      - admin/storage.md
      - admin/security.md
  - Reference:
      - reference/glossary.md
      - reference/config.md
      - reference/config-keys.md
      - reference/http-api.md
      - reference/http-routes.md
      - reference/ml-files.md
      - reference/benchmarks.md
      - Commands:
          - hive nodes, config and doctor: reference/commands/core.md
          - hive cluster: reference/commands/cluster.md
          - hive reserve: reference/commands/reserve.md
          - hive reserve for admins: reference/commands/reserve-admin.md
          - hive ml: reference/commands/ml.md
          - hive profile: reference/commands/profile.md
      - Python:
          - hive.core: reference/python/core.md
          - hive.core.cli: reference/python/core-cli.md
          - hive.cluster: reference/python/cluster.md
          - hive.cluster.compat: reference/python/cluster-compat.md
          - hive.reserve: reference/python/reserve.md
          - hive.ml: reference/python/ml.md
          - hive.profiler: reference/python/profiler.md
  - Migrate:
      - migrate/ec2-cluster.md
      - migrate/tensorhive.md
      - migrate/dask-cuml.md
      - migrate/cloud-tpu-profiler.md
  - Develop:
      - dev/architecture.md
      - dev/plugins.md
      - Recipes:
          - dev/add-job-field.md
          - dev/add-estimator.md
          - dev/add-finding.md
          - dev/add-provider.md
