use std::{fs, sync::Arc};

use jitcache_flow::{Cache, Mode, Settings};
use jitcache_image::sycl::images_in_file;
use jitcache_programs::opencl::{self, OpenCl};
use jitcache_programs::{Context, DeviceKind, Environment, ProgramManager, Request};
use jitcache_tests::{Rig, Sandbox, images::sycl_app, need, opencl::Runtime};

use jitcache_tests::entries::{spoil, stored, verdicts};

#[test]
fn a_stale_program_of_the_manager_is_found() {
    let loader = need!(Runtime::intel()).prefix.unwrap().join("lib").join(opencl::LOADER);
    let (rig, file) = (Rig::new(Sandbox::new()), fs::read(need!(sycl_app(&[], &[]))).unwrap());
    let devices = opencl::devices(loader).unwrap();
    let device = devices.iter().find(|it| it.facts().kind == DeviceKind::OpenClCpu).unwrap();
    let is_hit = |mode, factor: i32| {
        let mut settings = Settings::new(rig.endpoint().parse().unwrap());
        settings.mode = mode;
        let (cache, constants) = (Cache::new(settings), [(0, factor.to_ne_bytes().into())].into());
        let manager = Arc::new(ProgramManager::new(Environment::default()));
        manager.register(images_in_file(&file).unwrap()).unwrap();
        let context = Context::new(manager, OpenCl::new(device).unwrap(), &cache);
        let request = Request { constants, ..Request::default() };
        context.kernel(0, "_ZTS5Scale", &request).unwrap().program.cached
    };
    let entries = || stored(&rig, "program-manager/opencl");

    assert!(!is_hit(Mode::Normal, 2) && !is_hit(Mode::Audit, 2));
    assert_eq!(verdicts(&rig), [1, 0, 0]);
    let honest = entries().remove(0);
    is_hit(Mode::Normal, 3);
    let other = entries().into_iter().find(|it| it.listing.key != honest.listing.key).unwrap();
    spoil(&rig, &honest, &other);
    assert!(!is_hit(Mode::Audit, 2) && is_hit(Mode::Normal, 2) && !is_hit(Mode::Audit, 2));
    assert_eq!(verdicts(&rig), [3, 1, 0]);
}
