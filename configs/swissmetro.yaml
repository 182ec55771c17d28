# Stated choices among train, Swissmetro and car (Bierlaire, Axhausen and Abay 2001), split by person.
data:
  class_path: Swissmetro
  init_args:
    data_dir: null # the folder of swissmetro.dat; null downloads it
