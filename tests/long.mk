LONG_PARTS += applications packages opencl inputs differential released hosts site
TEST_PARTS += shells

applications.tests := binary(applications)
applications.setup := applications

packages.tests := binary(packages)
packages.setup := package site
test-long-packages: package

site.tests := binary(site)
site.setup := site

opencl.tests := binary(/^opencl_/) | binary(preload)
opencl.setup := releases

inputs.tests := binary(inputs) & not test(differential::long)
inputs.setup := releases

differential.tests := binary(inputs) & test(differential::long)
differential.setup := releases

released.tests := binary(released)

hosts.tests := binary(harm)
hosts.setup := hosts applications
