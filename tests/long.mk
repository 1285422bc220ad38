LONG_PARTS += applications packages headers

applications.tests := binary(applications)
applications.setup := applications

packages.tests := binary(packages)
packages.setup := package

headers.tests := binary(opencl_headers)
