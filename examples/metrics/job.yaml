# rollbook run examples/metrics/job.yaml
store: runs/pendulum
datasets:
  damped:
    env: {id: Pendulum-v1, wrappers: ["pendulum:Instruments"]}
    policy: {factory: "pendulum:damper", kwargs: {gain: 0.5}}
    callbacks: "pendulum:Turns"
    episodes: 200
metrics:
  return: {of: reward, single_episode: sum, multi_episode: [iqm, cvar10, histogram], by: reset_info.start}
  torque_p95: {of: report.SAFETY/torque, single_episode: p95, scope: safety}
  work: {of: [obs, applied_action], single_episode: "pendulum:work", multi_episode: [mean, median]}
