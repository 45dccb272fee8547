// OHIF reads this in place of the configuration that its build came with.
const hidden = (id) => ({ id, modeFactory: () => null });

window.config = {
  routerBasename: '/ohif/',
  extensions: ['/ohif/extension.js'],
  modes: [
    '/ohif/mode.js',
    // The stock modes cannot save to this server, so edits made in them would be lost.
    ...['longitudinal', 'segmentation', 'tmtv', 'microscopy', 'preclinical-4d', 'monai-label'].map((name) =>
      hidden(`@ohif/mode-${name}`),
    ),
  ],
  showStudyList: true,
  showLoadingIndicator: true,
  showWarningMessageForCrossOrigin: false,
  showCPUFallbackMessage: true,
  activateViewportBeforeInteraction: false,
  showPatientInfo: 'visible',
  investigationalUseDialog: { option: 'never' },
  useSharedArrayBuffer: 'FALSE',
  defaultDataSourceName: 'dicomweb',
  dataSources: [
    {
      namespace: '@ohif/extension-default.dataSourcesModule.dicomweb',
      sourceName: 'dicomweb',
      configuration: {
        friendlyName: 'Lungseg',
        name: 'Lungseg',
        qidoRoot: '/dicomweb',
        wadoRoot: '/dicomweb',
        wadoUriRoot: '/dicomweb',
        imageRendering: 'wadors',
        thumbnailRendering: 'wadors',
        enableStudyLazyLoad: false,
        supportsWildcard: true,
      },
    },
  ],
};
