# nabu-rings httomo run scan.nx examples/httomo_pipeline.yaml FOLDER
- method: standard_tomo
  module_path: httomo.data.hdf.loaders
  parameters:
    data_path: auto
    image_key_path: auto
    rotation_angles: auto
- method: auto  # the flat-field too
  module_path: nabu_rings.httomo
  parameters:
    strength: 1.0
- method: paganin_filter
  module_path: httomolib.prep.phase
  parameters:
    pixel_size: 0.0001  # cm
    dist: 5.0  # cm
    energy: 53.0  # keV
    alpha: 0.001
- method: save_to_images
  module_path: httomolib.misc.images
  parameters:
    subfolder_name: projections
    axis: auto
    file_format: tif
