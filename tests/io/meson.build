test_suites += {'io': files('average.c', 'idx.c', 'loading.c', 'npy.c', 'reading.c', 'saving.c')}

subdir('dlpack')
