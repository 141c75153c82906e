# From the root of a checkout:  conda env create -f environment.yml && conda activate mc3
name: mc3
channels:
  - rapidsai
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - cuda-version>=12.2,<=12.9
  # All RAPIDS packages must be of one release.
  - cuml=26.10
  - cudf=26.10
  - dask-cuda=26.10
  # Without this, the solver may take a build of XGBoost that has no CUDA.
  - rapids-xgboost=26.10
  - cupy>=14.0.1,!=14.1.0
  - joblib>=1.3
  - lightgbm>=4.4
  - matplotlib-base>=3.8
  - numpy>=2.0
  - openpyxl>=3.1
  - pandas>=2.2
  - psutil>=5.9
  - pyarrow>=16
  - scikit-learn>=1.6
  - scipy>=1.13
  - threadpoolctl>=3.1
  - tqdm>=4.60
  - treelite>=4.6.1
  - pip
  - pip:
      - .
