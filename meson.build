project(
  'torchml', 'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

python = import('python').find_installation(pure: false)
compiler = meson.get_compiler('c')
checked = get_option('bounds_checks') ? 'True' : 'False'

# Fused multiply-adds would round differently from one processor to the next.
add_project_arguments(compiler.get_supported_arguments('-ffp-contract=off', '-fno-math-errno'), language: 'c')
# The search is made of small functions, whose calls would take a tenth of its time.
add_project_arguments(compiler.get_supported_arguments('-finline-limit=2000'), language: 'c')
add_project_arguments(
  '-Xboundscheck=' + checked, '-Xinitializedcheck=' + checked, '-Xwraparound=False', '-Xcdivision=True',
  language: 'cython',
)

modules = {'_criterion': [], '_predictor': []}
if host_machine.cpu_family() == 'x86_64'
  is_msvc = compiler.get_argument_syntax() == 'msvc'
  modules += {
    '_criterion_avx2': is_msvc ? ['/arch:AVX2'] : ['-mavx2'],
    '_criterion_avx512': is_msvc ? ['/arch:AVX512'] : ['-march=x86-64-v4'],
  }
endif

foreach name, flags : modules
  python.extension_module(
    name, '_criterion' / name + '.pyx',
    c_args: flags,
    cython_args: ['--module-name', 'torchml.' + name, '-I', meson.current_source_dir() / '_criterion'],
    include_directories: '_criterion',
    limited_api: '3.11',
    subdir: 'torchml',
    install: true,
  )
endforeach

# Meson excludes folders only by their exact paths.
find_caches = 'import glob, sys; print(*glob.glob("**/__pycache__", root_dir=sys.argv[1], recursive=True))'
caches = run_command(python, '-c', find_caches, meson.current_source_dir() / 'torchml', check: true).stdout().split()
install_subdir('torchml', install_dir: python.get_install_dir(), exclude_directories: caches)
