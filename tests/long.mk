LONG_PARTS += applications packages opencl inputs differential hosts site
TEST_PARTS += shells

applications.tests := test(/^applications::/)
applications.setup := applications

packages.tests := test(/^packages::/)
packages.setup := package site
test-long-packages: package

site.tests := binary(install) & test(/^site::/) - test(/::pods/)
site.setup := site

opencl.tests := binary(opencl) & not test(/^applications::/) | test(/^preload::/)
opencl.setup := releases

inputs.tests := binary(inputs) & not test(differential::long)
inputs.setup := releases

differential.tests := binary(inputs) & test(differential::long)
differential.setup := releases

hosts.tests := binary(harm) & not test(/^preload::/)
hosts.setup := hosts applications
