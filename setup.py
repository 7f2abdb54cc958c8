from glob import glob

from setuptools import Extension, setup

core = Extension(
    "rangesvc._core",
    sources=sorted(glob("rangesvc/_core/*.c")),
    depends=sorted(glob("rangesvc/_core/*.h")),
    # Link-time optimisation inlines the hot path across its files.
    extra_compile_args=["-std=c11", "-Wall", "-fvisibility=hidden", "-fno-plt", "-flto=auto", "-pthread"],
    extra_link_args=["-flto=auto", "-pthread"],
)
setup(ext_modules=[core])
